"""The routes under api/plasticity/v1, with one blueprint per module. A view's docstring is its OpenAPI summary."""
