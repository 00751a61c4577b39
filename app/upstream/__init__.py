"""Whatever keeps threads and runs turns: the protocol, and its implementations."""
