"""Exit codes of the command line."""

EXIT_SUCCESS, EXIT_FAILURE, EXIT_BAD_INPUT, EXIT_INCONCLUSIVE = range(4)
