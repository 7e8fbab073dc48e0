"""Treatment effects in prespecified and learned subgroups."""
