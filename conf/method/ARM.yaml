name: ARM
