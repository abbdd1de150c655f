"""The svsr command, one file a verb. Each imports its heavy parts when it runs, so that --help is quick."""
