from datapipes.formats.base import Format


class TextFormat(Format):
    name = "text"
