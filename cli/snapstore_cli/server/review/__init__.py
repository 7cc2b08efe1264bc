"""The page of `snap review`: its files, and the routes that only it uses."""
