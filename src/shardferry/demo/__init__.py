"""A move of a small shop: live on a throwaway MySQL, or between SQLite files."""
