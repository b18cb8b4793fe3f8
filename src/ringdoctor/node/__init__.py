"""Code that runs on nodes. Each file stands alone and runs under Python 3.9."""
