"""Finding things on the explorer's screen, by the names that a screen reader would give them."""


def region(scope, name):
    return scope.get_by_role("region", name=name, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def open_tab(scope, panel, tab):
    region(scope, panel).get_by_role("tab", name=tab, exact=True).click()
    return region(scope, panel)


def brush_upper_half(page, name):
    axis = page.locator(f'[data-axis="{name}"]').bounding_box()
    middle = axis["x"] + axis["width"] / 2
    page.mouse.move(middle, axis["y"] + 1)
    page.mouse.down()
    page.mouse.move(middle, axis["y"] + axis["height"] / 2)
    page.mouse.up()


def points(scope):
    return region(scope, "Measured latency").locator("circle[data-trial]")


def turn_a_knob(program):
    """In the Edit tab, give the last decision that can change another value."""
    knob = program.locator(".ax-knobs select:enabled").last
    knob.wait_for()
    options = knob.locator("option").all_text_contents()
    knob.select_option(next(value for value in options if value != knob.input_value()))
