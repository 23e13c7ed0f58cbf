"""Getting a dataset's files: downloading, checking and unpacking them."""
