"""The subcommands, which `cli.COMMANDS` lists. Each only parses its options and prints what a library call returns."""
