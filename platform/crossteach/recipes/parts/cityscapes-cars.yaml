classes: {car: car, "*": null}
images: {target: 2975, target_val: 500}
