"""Reading photographs, finding the optic disc, and the views that the models see."""
