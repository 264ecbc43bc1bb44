"""Running submitted code in confined processes. `server` and `confinement` use the standard library alone."""
