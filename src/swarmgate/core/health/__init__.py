"""What a service's refusals show: whose fault they are, and whether the service is down."""
