"""The objective, and the searches over layouts and forms that Vela prices."""
