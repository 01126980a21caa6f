"""The write fence of a cutover, and DDL on tables that an application is using."""
