# Your own corpus: set data.train to a table or to [SOURCE_FILE,TARGET_FILE].
name: files
