target.fog: "0.02"
images: {source: 2975, target: 2975, target_val: 500}
