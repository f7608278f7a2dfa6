"""The command line. A command imports its work inside its body, so that `--help` answers at once."""
