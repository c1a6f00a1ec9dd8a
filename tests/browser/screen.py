"""Finding things on the explorer's screen, by the names that a screen reader would give them."""


def region(scope, name):
    return scope.get_by_role("region", name=name, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def open_tab(scope, panel, tab):
    region(scope, panel).get_by_role("tab", name=tab, exact=True).click()
    return region(scope, panel)


def points(scope):
    return region(scope, "Measured latency").locator("circle[data-trial]")
