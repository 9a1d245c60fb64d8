# Model-labelled sentences on which the reading of goals is tuned.
# A policy is taught the variations of embedded `tasks`, or else `goals`. Each key of `paraphrases` is a taught sentence.
- name: embedded drawers
  tasks: [open_drawer]
  paraphrases:
    open the top drawer:
      - pull open the top drawer
      - could you open the drawer at the top?
      - get the uppermost drawer open
      - grip the top handle and pull the top drawer open
      - I'd like the highest drawer opened
    open the middle drawer:
      - slide the middle drawer open
      - open the drawer in the middle
      - give the centre drawer a pull so that it opens
      - open up the center drawer, thanks
    open the bottom drawer:
      - get the lowest drawer open
      - pull out the drawer at the very bottom
      - the bottom drawer needs opening
      - open the drawer closest to the table
      - haul the bottom drawer out
  untaught:
    opposite: [shut the bottom drawer, push the top drawer in, close the top drawer, slide the middle drawer back in]
    negation: [do not open the top drawer, leave the middle drawer shut, open any drawer but the top one]
    object: [open the top window, open the cabinet door, open the fourth drawer, open the left drawer, open the third drawer]
    count: [open all the drawers, open the top two drawers]
    verb: [wipe the top drawer, lock the bottom drawer, knock on the middle drawer]
    more: [open the top drawer and then close it, open the bottom drawer and take out the spoon]
    unrelated: [pick up the knife, stop]
- name: RLBench's drawers
  goals:
    - [open bottom drawer, grip the bottom handle and pull the bottom drawer open, slide the bottom drawer open]
    - [open middle drawer, grip the middle handle and pull the middle drawer open, slide the middle drawer open]
    - [open top drawer, grip the top handle and pull the top drawer open, slide the top drawer open]
  paraphrases:
    open bottom drawer: [open the lowest drawer, pull the bottom drawer out, please open the lower drawer, use the handle to open the bottom drawer]
    open middle drawer: [open the central drawer, "can you pull out the middle drawer?", open the drawer between the top and bottom ones, draw the middle drawer open]
    open top drawer: [open the upper drawer, grab the top handle and pull, I want the top drawer open, go ahead and open the topmost drawer]
  untaught:
    opposite: [slide the top drawer shut, grip the bottom handle and push the bottom drawer closed]
    negation: [don't open the middle drawer, never pull the top drawer open]
    object: [open the top box, slide the bottom shelf out]
    count: [open the top and bottom drawers, open the top drawer twice]
    verb: [empty the top drawer, paint the middle drawer]
    less: [open a drawer, grip the top handle, pull]
    more: [open the top drawer and put the block in it]
    unrelated: [stop, "what time is it?"]
- name: embedded tasks
  tasks: [reach_target, push_button, pick_up_cup, take_lid_off_saucepan, put_rubbish_in_bin]
  paraphrases:
    reach the blue ball: [move to the blue sphere, get your hand to the blue ball, approach the blue target, make contact with the blue globe]
    reach the yellow ball: [go and touch the yellow ball, move the arm over to the yellow sphere, reach out to the ball that is yellow]
    push the blue button: [press the blue button, tap the blue button, give the blue button a push, poke the blue switch]
    push the red button: ["could you hit the red button for me?", the red button should be pressed, push in the red button]
    pick up the red cup: [lift the red mug, lift up the red cup, take hold of the red cup and lift it, hoist the red mug off the table]
    pick up the blue cup: [raise the blue cup, pick the blue mug up, I need you to lift the blue cup]
    take the lid off the saucepan: [remove the saucepan's lid, take the top off the pot, get the lid off the pan, uncover the pot, lift off the pan's cover]
    put the rubbish in the bin: [throw the trash away, bin the rubbish, put the garbage in the wastebasket, chuck the paper in the bin, get rid of the litter]
  untaught:
    opposite: [move away from the blue ball, release the red button, put the red cup down, put the lid on the saucepan, take the rubbish out of the bin, cover the pot]
    negation: [avoid the yellow ball, don't press the blue button, leave the lid on the pan]
    object: [reach the blue cube, push the red block, pick up the red bottle, take the lid off the jar, put the apple in the bin, put the rubbish on the table]
    colour: [reach the black ball, press the orange button, pick up the white cup, touch the pink sphere, lift the brown mug]
    count: [press the red button three times, pick up both cups, push all the buttons]
    verb: [throw the blue ball, unscrew the red button, fill the red cup, knock over the blue cup, wash the saucepan, pick up the blue ball, push the red cup]
    order: [take the saucepan off the lid, put the bin in the rubbish]
    less: [press a button, pick up the cup]
    more: [pick up the red cup and pour it out, press the red button and then the blue button]
    unrelated: [wait, make me a sandwich]
- name: stacking
  goals:
    - [put the red block on the blue block, stack the red block on top of the blue block, place the red cube on the blue cube]
    - [put the blue block on the red block, stack the blue block on top of the red block, place the blue cube on the red cube]
    - [put the yellow block on the red block, stack the yellow block on top of the red block, place the yellow cube on the red cube]
  paraphrases:
    put the red block on the blue block: [put the red block onto the blue block, "on the blue block, put the red block", set the red cube on top of the blue one, stack red on blue]
    put the blue block on the red block: [the blue block goes on the red block, pick up the blue cube and set it on the red cube, place the blue brick atop the red brick]
    put the yellow block on the red block: [stack the yellow one on the red one, move the yellow block onto the red block, rest the yellow cube on the red cube]
  untaught:
    order: [put the red block on the yellow block, stack the red cube on top of the yellow cube, "on the yellow block, put the red block", red on yellow, set the red one on the yellow one]
    opposite: [take the red block off the blue block, put the yellow block under the red block, unstack the blocks]
    colour: [put the green block on the blue block, put the yellow block on the blue block, place the blue cube on the yellow cube]
    object: [put the red ball on the blue block, put the red block next to the blue block, put the red block on the blue plate]
    count: [put two red blocks on the blue block]
    less: [stack the blocks, pick up the red block]
- name: one sentence for each goal
  goals:
    - [pour the water from the jug into the glass]
    - [wipe the table with the sponge]
    - [turn on the lamp]
    - [put two apples in the bowl]
    - [slide the plate to the left]
    - [hand me the screwdriver]
    - [turn the knob clockwise]
    - [move the spoon from the cup to the plate]
  paraphrases:
    pour the water from the jug into the glass: [fill the glass with water from the jug, pour the jug's water into the glass, tip the water out of the pitcher into the glass]
    wipe the table with the sponge: [use the sponge to wipe the table, sponge down the table, clean the table with the sponge]
    turn on the lamp: [switch the lamp on, please turn the light on, power on the lamp]
    put two apples in the bowl: [place 2 apples into the bowl, put a pair of apples in the bowl, drop two apples into the bowl]
    slide the plate to the left: [push the plate leftwards, move the plate left, shift the dish to the left]
    hand me the screwdriver: [give me the screwdriver, pass the screwdriver to me, "can I have the screwdriver?"]
    turn the knob clockwise: [rotate the knob clockwise, twist the dial clockwise, give the knob a clockwise turn]
    move the spoon from the cup to the plate: [take the spoon out of the cup and put it on the plate, transfer the spoon from the cup onto the plate, move the spoon to the plate from the cup]
  untaught:
    order: [pour the water from the glass into the jug, wipe the sponge with the table, move the spoon from the plate to the cup, move the cup from the spoon to the plate, take the spoon off the plate and put it in the cup]
    opposite: [turn off the lamp, slide the plate to the right, turn the knob anticlockwise, take two apples out of the bowl, take the screwdriver from me]
    negation: [stop wiping the table, do not turn on the lamp]
    object: [pour the milk from the jug into the glass, wipe the window with the sponge, wipe the table with the towel, turn on the fan, put two oranges in the bowl, hand me the hammer, hand me the wrench]
    count: [put three apples in the bowl, put an apple in the bowl, put the apples in two bowls]
    verb: [lift the plate, pull the knob, drop the screwdriver, unplug the lamp]
    less: [turn the knob, move the plate]
    more: [turn on the lamp and then turn it off, hand me the screwdriver and the pliers, put two green apples in the bowl]
- name: one goal
  goals:
    - [pick up the banana]
  paraphrases:
    pick up the banana: [lift the banana, grab the banana, "pick the banana up, please", take the banana off the table, grasp the banana and lift it, "could you get the banana?"]
  untaught:
    opposite: [put down the banana, drop the banana]
    negation: [don't touch the banana]
    object: [pick up the apple, pick up the banana peel]
    count: [pick up two bananas]
    verb: [peel the banana, push the banana, point at the banana]
    more: [pick up the banana and put it in the bowl]
    unrelated: [stop, hello, go home]
- name: task names
  goals: [[box close], [door open], [button press], [window open]]
  paraphrases:
    box close: [close the box, shut the box]
    door open: [open the door, please get the door open]
    button press: [press the button, push the button]
    window open: [open up the window, slide the window open]
  untaught:
    opposite: [open the box, door close, close the window]
    object: [drawer open, press the pedal]
    verb: [lock the door, clean the window]
- name: embedded tasks, in looser words
  tasks: [reach_target, pick_and_lift, open_drawer, stack_wine, push_button]
  paraphrases:
    reach the blue ball: [travel to the blue bead, "see the blue ball? touch it", stretch out towards the blue sphere, put your hand where the blue ball is]
    reach the green ball: [your target is the green ball, steer the gripper to the green dot]
    lift the blue block to the green ball: [heave the blue block up to the goal, seize the blue cube and take it to the green marker, get the blue brick up to the sphere, pick the blue cube up]
    lift the yellow block to the green ball: [the yellow block has to end up at the green ball, bring the yellow piece up to the target]
    open the top drawer: [pull on the top drawer until it is open, "top drawer, please: open it", drag the upper drawer outwards, let's have the top drawer open]
    open the middle drawer: [give the middle handle a tug, ease the middle drawer out, make the middle drawer come open]
    lay the wine bottle on the rack: [stow the bottle in the wine rack, the wine goes on the rack, shelve the wine]
    push the yellow button: [jab the yellow button, trigger the yellow switch, "it's the yellow button you need to press"]
  untaught:
    opposite: [back away from the green ball, set the blue block down, push the middle drawer in, push the handle, pull the yellow button up]
    negation: [the top drawer must not be opened, reach any ball except the blue one, refrain from lifting the yellow block]
    object: [open the side drawer, open the top lid, lift the blue ball, put the beer on the rack, lay the wine bottle on the table, touch the blue block]
    colour: [lift the green block, lift the blue block to the red ball, go to the orange target, reach the purple ball]
    count: [press the yellow button twice, open both drawers, lift all the blue blocks]
    verb: [slide the blue block, open the wine, grab the blue ball, look at the green ball, remove the top drawer, touch the top drawer, turn the yellow switch]
    order: [lift the green ball to the blue block, put the rack in the wine]
    more: [reach the blue ball and then the green ball, open the top drawer halfway]
- name: all embedded tasks
  tasks: [reach_target, push_button, pick_up_cup, pick_and_lift, open_drawer, take_lid_off_saucepan, put_rubbish_in_bin, stack_wine]
  paraphrases:
    reach the green ball: [move your gripper onto the green sphere, touch the green ball please, go over to the green ball]
    reach the red ball: [bring your fingers to the red ball, I want you to touch the red sphere]
    push the yellow button: [press down on the yellow button, click the yellow switch, "would you mind pressing the yellow button?"]
    pick up the yellow cup: [lift the yellow cup off the table, grab hold of the yellow mug and raise it]
    lift the purple block to the green ball: [raise the purple cube up to the green sphere, carry the purple block to the target, lift the violet cube]
    lift the red block to the green ball: [take the red cube up to the floating ball, pick the red block up and hold it at the target]
    open the top drawer: [slide the uppermost drawer out, "can you get the top drawer open?"]
    open the bottom drawer: [pull the lowermost drawer open, open the cabinet's bottom drawer]
    lay the wine bottle on the rack: [place the wine bottle in the rack, rack the wine, set the bottle of wine down on the rack, put the wine away on its rack]
    take the lid off the saucepan: [pull the lid off the pot, take the cover off the saucepan]
    put the rubbish in the bin: [throw out the rubbish, place the waste paper in the garbage can]
  untaught:
    opposite: [take the wine off the rack, lower the purple block to the table, push the bottom drawer closed, put the cover back on the pot, empty the bin]
    negation: [do not lift the red block, stay away from the green ball, keep the top drawer closed, never press the yellow button]
    object: [lay the rolling pin on the rack, put the wine in the fridge, lift the red bowl, open the bottom cupboard, press the yellow pedal]
    colour: [lift the orange block to the green ball, reach the grey ball, push the white button, pick up the black mug]
    count: [lift two red blocks, put three bottles on the rack, open every drawer]
    verb: [pour the wine, rotate the purple block, stir the saucepan, shake the yellow cup, kick the red ball]
    order: [lay the rack on the wine bottle, lift the green block to the purple ball]
    less: [lift a block, touch a ball]
    more: [take the lid off the saucepan and drop it in the bin, open the middle drawer and the top drawer]
    unrelated: [halt, tell me a joke]
- name: RLBench's taps and jars
  goals:
    - [turn left tap, rotate the left tap, grasp the left tap and turn it]
    - [turn right tap, rotate the right tap, grasp the right tap and turn it]
    - [close the red jar, screw on the red jar lid, "grasping the lid, lift it from the table and use it to seal the red jar"]
    - [close the green jar, screw on the green jar lid, "grasping the lid, lift it from the table and use it to seal the green jar"]
    - [stack 2 red blocks, place 2 of the red cubes on top of each other, build a tower out of 2 red blocks]
    - [stack 3 red blocks, place 3 of the red cubes on top of each other, build a tower out of 3 red blocks]
  paraphrases:
    turn left tap: [twist the left faucet, turn the tap on the left, give the left-hand tap a turn]
    turn right tap: [please rotate the tap on the right, twist the right tap, take hold of the right faucet and rotate it]
    close the red jar: [put the lid on the red jar, seal the red jar, shut the jar that is red]
    close the green jar: [screw the lid onto the green jar, cap the green jar, the green jar needs to be closed]
    stack 2 red blocks: [stack two red cubes, make a tower of two red blocks, pile up two of the red blocks]
    stack 3 red blocks: [stack three red blocks, pile three red cubes on one another, make a stack of three red bricks]
  untaught:
    opposite: [open the red jar, unscrew the green jar lid, knock down the tower of red blocks]
    negation: [don't turn the left tap, leave the green jar open]
    object: [turn the left knob, close the red box, stack 2 red cups, turn the middle tap]
    colour: [close the blue jar, stack 3 green blocks, screw on the yellow jar lid]
    count: [stack 4 red blocks, build a tower out of five red blocks, turn both taps]
    verb: [clean the right tap, lift the red jar, line up 3 red blocks]
    less: [turn a tap, close the jar]
    more: [close the red jar and put it on the shelf]
    unrelated: [stop now]
- name: a laboratory, with one sentence for each goal
  goals:
    - [insert the plug into the socket]
    - [fold the towel in half]
    - [put the small bowl in the large bowl]
    - [move the test tube from the rack to the centrifuge]
    - [hang the mug on the hook]
    - [close the laptop]
    - [place the fork to the left of the plate]
    - [tighten the bolt]
    - [ring the bell twice]
    - [sweep the crumbs into the dustpan]
  paraphrases:
    insert the plug into the socket: [push the plug into the socket, put the plug in the outlet, stick the plug in the socket]
    fold the towel in half: [fold the towel in two, please fold the towel down the middle, double the towel over]
    put the small bowl in the large bowl: [place the little bowl inside the big bowl, nest the smaller bowl in the larger one, "into the large bowl, put the small bowl"]
    move the test tube from the rack to the centrifuge: [transfer the test tube from the rack into the centrifuge, take the tube out of the rack and load it in the centrifuge, bring the test tube to the centrifuge from the rack]
    hang the mug on the hook: [hang the cup on the hook, put the mug on the hook, hang up the mug on its hook]
    close the laptop: [shut the laptop, close the lid of the laptop, "could you fold the laptop shut?"]
    place the fork to the left of the plate: [put the fork on the plate's left side, set the fork down left of the plate, the fork goes to the left of the plate]
    tighten the bolt: [make the bolt tighter, screw the bolt in tight, do up the bolt]
    ring the bell twice: [ring the bell two times, sound the bell twice, give the bell two rings]
    sweep the crumbs into the dustpan: [brush the crumbs into the dustpan, sweep up the crumbs into the pan, get the crumbs swept into the dustpan]
  untaught:
    order: [put the large bowl in the small bowl, move the test tube from the centrifuge to the rack, hang the hook on the mug, place the plate to the left of the fork, insert the socket into the plug, place the big bowl inside the little one]
    opposite: [pull the plug out of the socket, unfold the towel, open the laptop, loosen the bolt, place the fork to the right of the plate, take the mug off the hook]
    negation: [do not ring the bell, make sure not to close the laptop, no need to tighten the bolt]
    object: [insert the key into the lock, fold the shirt in half, hang the coat on the hook, close the book, place the knife to the left of the plate, sweep the crumbs into the sink]
    count: [ring the bell once, ring the bell four times, fold the towel in thirds, hang two mugs on the hook]
    verb: [wring out the towel, charge the laptop, polish the bolt, wash the mug]
    less: [move the test tube, put the fork down]
    more: [close the laptop and unplug it]
    unrelated: [freeze, good morning]
- name: sorting
  goals:
    - [put the green cube in the white tray, drop the green cube into the white tray]
    - [put the white cube in the black tray, drop the white cube into the black tray]
    - [put the orange ball in the black tray, drop the orange ball into the black tray]
  paraphrases:
    put the green cube in the white tray: [place the green block in the white tray, the green cube belongs in the white tray, move the green cube to the white tray]
    put the white cube in the black tray: [pick up the white cube and put it in the black tray, set the white block inside the black tray, "in the black tray, place the white cube"]
    put the orange ball in the black tray: [place the orange sphere into the black tray, "can you put the orange ball into the tray that is black?", deposit the orange ball in the black tray]
  untaught:
    order: [put the white cube in the green tray, drop the black cube into the white tray, put the black ball in the orange tray]
    colour: [put the green cube in the black tray, put the orange ball in the white tray, put the blue cube in the white tray]
    object: [put the orange cube in the black tray, put the green cube in the white cup, put the green cube beside the white tray]
    opposite: [remove the white cube from the black tray]
    less: [put a cube in a tray]
- name: one goal with two sentences
  goals:
    - [open the microwave, pull the microwave door open]
  paraphrases:
    open the microwave: [open up the microwave oven, swing the microwave's door open, get the microwave open, please open the door of the microwave, I need the microwave opened, tug open the microwave door]
  untaught:
    opposite: [close the microwave, push the microwave door shut]
    negation: [don't open the microwave]
    object: [open the fridge, open the dishwasher door]
    verb: [start the microwave, move the microwave]
    more: [open the microwave and put the plate inside]
    unrelated: [stop, cancel that]
- name: a desk, with goals that are far apart
  goals:
    - [water the plant]
    - [put the book on the shelf, shelve the book]
    - [press the stapler]
    - [pick up the red pen, lift the red pen]
    - [push the chair under the desk]
    - [put the phone on the charger]
    - [open the jar, unscrew the lid of the jar]
    - [move the black cube to the left corner]
  paraphrases:
    water the plant: [give the plant some water, pour water on the plant, the plant needs watering]
    put the book on the shelf: [return the book to the shelf, place the book on the bookshelf, take the book and set it on the shelf]
    press the stapler: [push down on the stapler, give the stapler a press]
    pick up the red pen: [grab the red pen, take the red pen off the desk, grasp the pen that is red and raise it]
    push the chair under the desk: [tuck the chair under the desk, slide the chair in beneath the desk]
    put the phone on the charger: [lay the mobile on the charger, set the phone down on the charging pad]
    open the jar: [take the lid off the jar, twist the jar open, get that jar open for me]
    move the black cube to the left corner: [bring the black block to the left corner, put the black cube in the corner on the left, slide the black cube into the left corner]
  untaught:
    opposite: [take the book off the shelf, pull the chair out, put the red pen down, screw the lid on the jar, take the phone off the charger]
    negation: [skip watering the plant, "don't bother opening the jar", avoid pressing the stapler]
    object: [water the lawn, put the folder on the shelf, pick up the red pencil, put the tablet on the charger, open the bottle, press the hole punch, move the black ball to the left corner]
    colour: [pick up the blue pen, move the grey cube to the left corner]
    count: [put both books on the shelf, press the stapler twice, pick up three red pens, open two jars]
    verb: [move the plant, trim the plant, read the book, lift the stapler, touch the red pen, click the red pen, pick up the phone, shake the jar, pick up the jar, push the jar, rotate the black cube]
    order: [push the desk under the chair, put the charger on the phone, put the shelf on the book]
    less: [pick up a pen, move the black cube, push the chair]
    more: [open the jar and empty it, pick up the red pen and write]
- name: embedded drawers, pushed and left alone
  tasks: [open_drawer]
  paraphrases: {}
  untaught:
    opposite: [push in the bottom drawer, push the middle drawer, push the bottom drawer in, push on the top handle, slide the top drawer in, press the upper drawer in, shove the lowest drawer inwards, put the top drawer back]
    negation: [do not open the bottom drawer, "don't open the middle one", not the top drawer, let go of the top handle]
- name: RLBench's drawers, pushed and left alone
  goals:
    - [open bottom drawer, grip the bottom handle and pull the bottom drawer open, slide the bottom drawer open]
    - [open middle drawer, grip the middle handle and pull the middle drawer open, slide the middle drawer open]
    - [open top drawer, grip the top handle and pull the top drawer open, slide the top drawer open]
  paraphrases: {}
  untaught:
    opposite: [push the middle drawer, push the top drawer in, push in the bottom drawer, push the top drawer, slide the bottom drawer in, shut the bottom drawer]
    negation: [do not open the top drawer, not the middle drawer]
    object: [open the third drawer]
