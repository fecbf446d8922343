defaults: [tied, _self_]
scale: false
