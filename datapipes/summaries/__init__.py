"""What is found once about whole columns: their statistics, and their categories."""
