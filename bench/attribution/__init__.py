"""How well `koordlet why` finds a cause, and what that costs."""
