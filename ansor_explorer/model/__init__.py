"""How fast will a program be? Its features, a learned model, an analytic estimate and metrics."""
