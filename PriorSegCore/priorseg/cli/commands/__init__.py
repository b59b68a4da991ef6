"""One file a command. Each has `add_parser(commands)`, and imports its heavy libraries only when it runs."""
