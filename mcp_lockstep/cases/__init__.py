"""Cases: behaviour written once and played on every server. typescript/lockstep/ mirrors this package."""
