from datapipes.formats.base import Format


class ImageFormat(Format):
    name = "image"
