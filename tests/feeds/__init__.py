"""Other providers' feeds, from end to end: maps, catalogues, SQS and expected files."""
