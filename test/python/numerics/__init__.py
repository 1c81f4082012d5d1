"""Numbers from the interpreter, the passes and the executables, each against an independent reference."""
