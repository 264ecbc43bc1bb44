"""The built-in tasks. Each uses only what a plug-in can."""
