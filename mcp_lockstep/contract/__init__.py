"""The contract: what a server offers, how it is stored, and how two versions of it differ."""
