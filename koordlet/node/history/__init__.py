"""What `koordlet why` and `koordlet log` remember: stalls, actions and the capacity gained."""
