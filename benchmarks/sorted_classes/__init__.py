"""What an order of the rows costs a model, when the data is sorted by class."""
