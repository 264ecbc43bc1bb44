"""A second-price auction with a reserve. Values are uniform between $0 and $100."""
