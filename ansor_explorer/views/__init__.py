"""Each question that the screen asks, as a function from a run to JSON.

A view is one function in `questions/`, registered with `@view`. The widget and the Jupyter server
reach it through `registry.answer`, and `export` bakes its answers into a page. `figures` and
`picture` draw the same answers without the app.
"""
