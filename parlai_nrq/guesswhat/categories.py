"""COCO's 80 categories (Lin et al. 2014), and the groups by which people ask about them."""

# A dash stands for an id that COCO leaves unused.
_NAMES_BY_GROUP = {
    "person": "person",
    "vehicle": "bicycle,car,motorcycle,airplane,bus,train,truck,boat",
    "outdoor": "traffic light,fire hydrant,-,stop sign,parking meter,bench",
    "animal": "bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe",
    "accessory": "-,backpack,umbrella,-,-,handbag,tie,suitcase",
    "sports": "frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket",
    "kitchen": "bottle,-,wine glass,cup,fork,knife,spoon,bowl",
    "food": "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake",
    "furniture": "chair,couch,potted plant,bed,-,dining table,-,-,toilet,-",
    "electronic": "tv,laptop,mouse,remote,keyboard,cell phone",
    "appliance": "microwave,oven,toaster,sink,refrigerator,-",
    "indoor": "book,clock,vase,scissors,teddy bear,hair drier,toothbrush",
}
_IN_ORDER = [(name, group) for group, names in _NAMES_BY_GROUP.items() for name in names.split(",")]

CATEGORY_IDS = {name: number for number, (name, _) in enumerate(_IN_ORDER, 1) if name != "-"}
GROUP_OF = {name: group for name, group in _IN_ORDER if name != "-"}
