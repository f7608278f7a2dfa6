"""A page for each eye: its photographs, its risks, and what lies behind them."""
