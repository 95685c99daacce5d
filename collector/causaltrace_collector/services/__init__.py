"""How each service and each call between services fares: rates, errors and latency."""
