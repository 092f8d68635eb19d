"""Radio-pulsar population synthesis. Start at `source.pulsars`, which calls `synthesis`."""
