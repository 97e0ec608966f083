"""Reading and writing files in one way, whether they are on a local disk or on S3."""
