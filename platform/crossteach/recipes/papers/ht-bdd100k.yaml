about: HT, FCOS on VGG16, Cityscapes → BDD100K by day, seven classes
extends: [ht]
ap_rule: voc07
target.time_of_day: daytime
classes:
  {person: person, pedestrian: person, rider: rider, car: car, truck: truck, bus: bus,
   motorcycle: motorcycle, bicycle: bicycle, "*": null}
images: {source: 2975, target: 36728, target_val: 5258}
