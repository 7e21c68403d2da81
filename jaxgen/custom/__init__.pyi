from .api import screen as screen
