# A Hugging Face dataset, or a folder that holds one: set data.id, data.source and data.target.
name: hub
