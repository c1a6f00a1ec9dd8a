"""Each question that the screen asks, as a function from a run to JSON.

A view is one function in `questions/`, registered with `@view`. The widget, the Jupyter server and
the HTML `export` all reach it through `registry.answer`. `figures` and `picture` draw the same
answers without the app.
"""
