"""What is made of results for people to read: the dashboard, and tables and plots for a paper."""
