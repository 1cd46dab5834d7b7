"""The leaderboard, and the page that explains it."""
