"""What an operator sees of the work: log lines, metrics and traces."""
