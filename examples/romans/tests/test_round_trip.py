import romans


def test_every_number_comes_back():
    assert all(romans.read(romans.write(number)) == number for number in range(1, 4000))
