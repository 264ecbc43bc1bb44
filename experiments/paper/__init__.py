"""Tables and plots for a paper, from the data that the dashboard shows."""
