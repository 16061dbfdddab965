"""The doctor, which finds out why a similarity search is wrong, and by how much.

A `Source` is someone's rows, read from wherever they lie. A `Pipeline` is a model of their search that can be run
exactly. Each check looks for one kind of fault, makes a second pipeline with that fault repaired, and reports the
difference between the two as its `Harm`. Later checks go on from the repaired pipeline, so no harm is counted twice.

    rows, lengths   1. every row's length, and what is wrong with rows themselves
    model           2. the metric that the model was trained for
    alike           3. whether data and queries were treated alike
    index, scores   4. what the search really returns
    geometry        hubs and anisotropy, which are information
"""
