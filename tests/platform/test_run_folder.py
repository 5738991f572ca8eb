from crossteach.run_folder import differences


def test_a_recipes_run_resumes_although_it_began_before_the_recipe_set_invert():
    assert not differences({"seed": 0}, {"seed": 0, "adapt.invert": False}).keys() & {"seed", "adapt.invert"}
    assert differences({"adapt.invert": None}, {"adapt.invert": False})["adapt.invert"] == (None, False)
