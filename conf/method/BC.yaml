name: BC
