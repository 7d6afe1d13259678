"""The launcher's source. The build joins these modules into one file, so their top-level names must be distinct."""
